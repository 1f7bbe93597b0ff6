"""The fold: `merge(state, event)`, which is order-free and repeatable, then `derive(state)`. No clock, no I/O."""
