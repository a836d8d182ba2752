"""The scikit-learn faces: wiring, no mathematics."""
