"""Probes of sentence encoders.

`classes` classifies labelled sentences. For each set of them, `folds` plans the cross-validation,
`solvers` fits its models, and `set_probe` scores them. `next_sentence` needs no labels.
"""
