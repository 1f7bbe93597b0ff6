"""The ledger folds a job's events into a state, and derives the job's records from that state.

`merge(state, event)` gives the same state whatever the order of the events, and however often each comes.
`derive(state)` applies the billing rules to it. Neither reads a clock or does any I/O.

    state        what is known about one job, and how that is stored
    merge        adds an event, or another state, to a state
    precedence   which source or event wins where two disagree
    derive       makes the job's record and its runs' records, with the help of the rest:

    runs         which runs the job had, with those that nobody observed
    figures      core time, cost, waste and efficiency
    shares       what each host gave to a run
    attribution  which group and project each run is charged to
    policy       the site's scores, prices, rules and budgets
    tariff       a run's unit prices as text
    holds        holds, and the time spent held and waiting
    samples      measurements from worker nodes
    aliases      second ids that an owner's edit made up
    forwarding   which of two jobs is charged where one is handed to another scheduler
    erasure      who is erased, and what that leaves of each field
    limits       which values cannot be true
"""
