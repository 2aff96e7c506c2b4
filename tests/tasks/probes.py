from cpc.tasks.probe.evaluator import ProbeRequest, make_evaluator
from cpc.tasks.probe.settings import ProbeSettings


def linear_probe(shards, **settings):
    return make_evaluator(ProbeRequest(shards.folder, ProbeSettings(**settings)))
