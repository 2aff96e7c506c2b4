"""Catalogues of files that need not exist, since no audio is decoded."""

from argparse import ArgumentParser

from cpc.data.audio import corpus, decoding
from cpc.data.files.catalogue import Catalogue
from cpc.data.files.folders import find_files
from cpc.data.files.items import Item
from cpc.data.files.plan import plan_splits
from cpc.data.shards.manifest import SPLITS


def catalogue_of(source, names, *arguments):
    parser = ArgumentParser()
    corpus.add_arguments(parser)
    options = parser.parse_args([str(argument) for argument in (source, "unused", *arguments)])
    catalogue = Catalogue([Item(name, name) for name in names], options, decoding.SUFFIXES)
    catalogue.read_paths("label" if options.class_folders else "speaker", corpus.KNOWN_PATTERNS)
    catalogue.read_tables(options.labels, find_files(source, ("",)))
    catalogue.finish()
    return catalogue


def facts(catalogue, role):
    return {item.name: getattr(item, role) for item in catalogue.items if getattr(item, role)}


def splits_of(source, names, *arguments):
    plan = plan_splits(catalogue_of(source, names, *arguments))
    return {item.name: SPLITS[split] for item, split in zip(plan.items, plan.splits, strict=True)}
