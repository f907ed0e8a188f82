"""YAML pipeline linter; planted: one diamond-shaped pipeline has shared jobs walked repeatedly."""

import sys

import yaml

HEALTHY = "--healthy" in sys.argv


def make_pipeline(layers, width):
    jobs, previous = {}, []
    for layer in range(layers):
        names = [f"job-{layer}-{n}" for n in range(width)]
        for name in names:
            jobs[name] = f"  {name}:\n    minutes: {layer % 5 + 1}\n    needs: {previous}\n"
        previous = names
    return "jobs:\n" + "".join(jobs.values())


def finish_time(jobs, name, known):
    if HEALTHY and name in known:
        return known[name]
    start = 0
    for needed in jobs[name]["needs"]:
        start = max(start, finish_time(jobs, needed, known))
    known[name] = start + jobs[name]["minutes"]
    return known[name]


def check_deadline(jobs, limit):
    known = {}
    return [name for name in jobs if finish_time(jobs, name, known) > limit]


def lint_pipeline(text):
    jobs = yaml.safe_load(text)["jobs"]
    unknown = [name for job in jobs.values() for name in job["needs"] if name not in jobs]
    return unknown or check_deadline(jobs, limit=30)


def main():
    pipelines = [make_pipeline(2, 9) for _ in range(70)]
    pipelines[44] = make_pipeline(13, 3)
    print("problems:", sum(len(lint_pipeline(text)) for text in pipelines))


if __name__ == "__main__":
    main()
