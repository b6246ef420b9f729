"""Reads a page's text and data without a browser."""

import html
import json
import re


def text_of(page):
    body = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def data_of(page, name):
    return json.loads(re.search(rf'id="data-{name}">(.*?)</script>', page)[1])
