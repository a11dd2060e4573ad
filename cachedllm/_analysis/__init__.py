"""From a function to all that it depends on. The entry point is `finder.find_dependencies`.

The finder runs the visits that `routes` describes. `wrappers` takes off what wraps a function,
`functions` turns the function's code into paths, `roots` finds where each path begins, and
`resolver` follows it over the live objects. They all report to the `collector`, which makes the
`Dependencies`.
"""
