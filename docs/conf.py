"""The site: sphinx-build -W -c docs . build/site"""

from fastrkr import __version__

project = "fastrkr"
release = __version__
copyright = "The fastrkr authors"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md"]
html_theme = "furo"
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give types with their shapes
numpydoc_show_class_members = False
# Sections are known and in order, every parameter is listed and no other, and every result is described.
numpydoc_validation_checks = {"GL06", "GL07", "GL08", "PR01", "PR02", "PR10", "RT01"}
# Results are never built by users, so their fields are documented as attributes, and not as parameters.
_RESULTS = "Alignment", "Claims", "Coding", "EnrolledImage", "Evaluation", "Matches", "Status"
numpydoc_validation_exclude = {rf"\.{name}$" for name in _RESULTS}
