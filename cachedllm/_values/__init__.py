"""Values as canonical bytes, for a key.

`encoder` walks a value, and `rules` picks for each class what counts in its instances. `objects`,
`clients`, `media`, `declarations` and `opaque` give the content under those rules. `messages` and
`unchanged` are the encoder's two fast paths, and `sizes` lets it give up on huge data.
"""
