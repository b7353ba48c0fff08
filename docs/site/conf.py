"""The site that `make docs` builds. Its source folder is the repository, so that links work as they do on GitHub."""

import sys
from pathlib import Path

import torch_boost

sys.path.insert(0, str(Path(__file__).parent))

project = "torch_boost"
release = torch_boost.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "api_pages",
    "navigation",
]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "experiments/**"]
exclude_patterns = [".*", "build"]  # which saves a walk through .venv
myst_heading_anchors = 4
highlight_language = "none"
smartquotes_action = "D"  # dashes only, since quoted values are copied into code

default_role = "py:obj"  # a `name` in a docstring links to its entry, if it has one
add_module_names = False
add_function_parentheses = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"torch_boost {release}"
html_extra_path = ["index.html"]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False
