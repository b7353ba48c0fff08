"""The site's sidebar and its links to folders. They are added here, so that the pages stay plain Markdown."""

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

GUIDES = [
    "auto",
    "gradient-boosting",
    "losses",
    "validation",
    "adaboost",
    "forests",
    "blending",
    "networks",
    "migrating",
    "input",
    "command-line",
    "experiments",
    "explaining",
    "torch",
    "exporting",
    "large-tables",
    "cuda",
]
# A page that is not listed here fails the build.
SIDEBAR = {
    "Start": ["Overview <self>", "docs/tutorial"],
    "Guides": [f"docs/guides/{name}" for name in GUIDES],
    "Reference": [f"docs/reference/{name}" for name in ("api", "rules", "model-format", "performance")],
    "Project": ["CHANGELOG", "CONTRIBUTING", "docs/architecture", "experiments/**"],
}


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    for caption, pages in SIDEBAR.items():
        lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", "", *pages, "```"]
        source[0] += "\n\n" + "\n".join(lines)


def unlink_folders(app: Sphinx, doctree: nodes.document) -> None:
    """Keep only the text of a link to a folder, for which the site has no page. A linked file becomes a download."""
    folder = app.env.doc2path(app.env.docname).parent
    for link in list(doctree.findall(pending_xref)):
        is_path = link["reftype"] == "myst" and link.get("refdomain") != "doc"
        if is_path and (folder / link["reftarget"]).is_dir():
            link.parent.replace(link, link.children)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
    app.connect("doctree-read", unlink_folders)
