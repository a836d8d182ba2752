"""The settings of the site that `make docs` builds."""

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
