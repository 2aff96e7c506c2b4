"""Users' files: finding them, reading their tables, and splitting them.

`cpc prepare` goes through three stages, whatever the modality:

1. `folders` finds the files, and each becomes an `items.Item`.
2. `catalogue` collects the facts about each item from its path (`paths`), and from the lists and
   tables (`tables`) that name it (`names`).
3. `plan` numbers the classes (`classes`), and keeps the data set's own split or draws one
   (`splitting`).

A *role* is a kind of fact, such as "label" or "speaker". `titles` lists the roles.
"""
