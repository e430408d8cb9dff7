"""The Python state that captured code reads and writes.

A captured step may be replayed only while running its Python again would record the same graph.
`observer` sees each function that runs, `mentions` says which names it uses, and `reach` follows
those to the `holders` of what they name. `guards` compares the holders before each replay, and
`trails` lets a capture for another shape share them.
"""
