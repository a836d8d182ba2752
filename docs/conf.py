"""The settings of the site that `make docs` builds."""

from docutils import nodes
from latex2mathml.converter import convert

from dlinear import __version__

project, release = "dlinear", __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme, html_show_copyright = "furo", False

# The pages are written for a repository's viewer, which gives every heading an anchor.
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]

templates_path = ["_templates"]
autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False

# Browsers draw MathML themselves, so the formulas need no script from the internet.
html_math_renderer = "mathml"


def write_mathml(writer, node):
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
