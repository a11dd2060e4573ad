"""Values as canonical bytes, for a key.

Start at `encoder`. It has two fast paths, `messages` and `unchanged`, and gives any other value to
a `walk`, which `definitions` extends to functions, classes and modules. What a walk meets goes into
`notes`, and `sizes` lets it give up on huge data.

`rules` picks for each class what counts in its instances. `objects`, `clients`, `media`,
`declarations` and `opaque` give the content under those rules.
"""
