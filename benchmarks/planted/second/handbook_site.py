"""Jinja2 site build in threads; planted: a filter recounts tag overlap with all pages by list."""

import random
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2

HEALTHY = "--healthy" in sys.argv
LAYOUT = """<h1>{{ page.title }}</h1>
{% for paragraph in page.body %}<p>{{ paragraph | wordwrap(72) }}</p>{% endfor %}
<ul>{% for other in page | see_also %}<li>{{ other.title }}</li>{% endfor %}</ul>"""


class Site:
    def __init__(self, pages):
        self.pages = pages
        self.by_tag = defaultdict(list)
        for page in pages:
            for tag in page["tags"]:
                self.by_tag[tag].append(page["id"])

    def related_pages(self, page):
        scores = Counter()
        if HEALTHY:
            for tag in page["tags"]:
                scores.update(self.by_tag[tag])
        else:
            for other in self.pages:
                for tag in other["tags"]:
                    if tag in page["tags"]:
                        scores[other["id"]] += 1
        del scores[page["id"]]
        return [self.pages[n] for n in sorted(sorted(scores), key=scores.get, reverse=True)[:5]]


def main():
    rng = random.Random(4)
    tags = [f"topic-{n}" for n in range(4000)]
    body = ["Every change is reviewed, tested and released in small steps. " * 3] * 3
    site = Site(
        [
            {"id": n, "title": f"Page {n}", "tags": rng.sample(tags, 14), "body": body}
            for n in range(600)
        ]
    )
    environment = jinja2.Environment(autoescape=True)
    environment.filters["see_also"] = site.related_pages
    template = environment.from_string(LAYOUT)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:

        def publish(page):
            return Path(folder, f"{page['id']}.html").write_text(template.render(page=page))

        print("characters written:", sum(pool.map(publish, site.pages)))


if __name__ == "__main__":
    main()
