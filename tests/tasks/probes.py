from tempfile import TemporaryFile

from cpc.tasks.probe.evaluator import ProbeRequest, make_evaluator
from cpc.tasks.probe.linear.store import FeatureStore
from cpc.tasks.probe.settings import ProbeSettings


def linear_probe(shards, **settings):
    return make_evaluator(ProbeRequest(shards.folder, ProbeSettings(**settings)))


def score_mfcc(evaluator):
    return evaluator.procedure.score("mfcc", evaluator.labelling.fixed_extractor())


def fit(evaluator, pieces):
    with TemporaryFile() as file:
        return evaluator.procedure.fitter.fit(FeatureStore(file, pieces))
