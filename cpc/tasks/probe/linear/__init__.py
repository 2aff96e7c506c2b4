"""Linear evaluation on prepared shards, for any modality.

Start at `evaluation`, which puts the other modules together in this order:

1. `labelling` turns the labelled items of a modality into frozen features. `audio` and `images`
   hold the bundled implementations, and `store` keeps the features on disk.
2. `partitions` divides the items into train, dev and test.
3. `procedure` fits a classifier on train, chooses its L2 penalty on dev, and then scores test.
4. `fitting` chooses the solver for that classifier: `adam`, `conjugate` or `sgd`.
5. `metrics` and `neighbours` score the predictions, and `rows` collects the scores.
6. `baselines` repeats the procedure for the features that CPC is compared with.
"""
