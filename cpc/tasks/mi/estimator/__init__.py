"""The estimator behind `cpc.estimate_mi` and `cpc mi estimate`.

Start at `estimate.py`, which goes through the other modules in this order:

1. `arrays` checks the two inputs.
2. `splitting` makes train, dev and test splits. It uses `repeats`, `series` and `near_copies` to
   keep the test rows independent of the training rows.
3. `scaling` standardises the columns.
4. `training` trains a critic.
5. `readout` chooses a bound on the dev split and evaluates it on the test split, using `scoring`.

A *draw* is one independent sample. It is one row, unless rows repeat or form a time series.
"""
