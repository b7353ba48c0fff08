"""Reading back a report or a figure, and a table whose words would be markup or formulas if they could."""

import base64
import io
import warnings
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd

from tests.tables import noisy

SCRIPT = "<script>a()</script>"
FORMULA = r"$\oops{$ 価格"
LONG = "start" + "x" * 300 + "end"
LABELS = np.array(["_low", r"$\no$", '"><b>&amp;'])


def awkward_table(n_classes=3):
    values, y = noisy(120, n_classes=n_classes)
    kinds = np.array(["_a", "$1 to $2", "<i>"])[np.where(values[:, 1] > -0.5, y, 0)]
    X = pd.DataFrame({SCRIPT: values[:, 0], FORMULA: kinds, LONG: values[:, 3]})
    X.loc[::9, [SCRIPT, FORMULA]] = None
    return X, pd.Series(LABELS[y], name="</title><u>")


def svg_words(svg):
    """Return each piece of text in a drawing. A formula would be cut into letters."""
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def figure_words(figure):
    """Render a figure, and return each piece of text in it."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(svg, format="svg")
    return svg_words(svg.getvalue())


def bar_lengths(figure):
    return [bar.get_width() for bar in figure.axes[0].patches]


class Page(HTMLParser):
    """A report's tags, its headings, its text, and the words in its figures."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.titles = []
        self.words = []
        self.drawn = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            _, _, encoded = self.links[-1].partition(",")
            self.drawn += svg_words(base64.b64decode(encoded))

    def handle_data(self, data):
        self.words.append(data)
        if self.tags[-1:] == ["h3"]:
            self.titles.append(data)
