"""Sends notifications of what has happened to jobs to webhook endpoints, which are websites or programs.

An event becomes a notification, which waits in the outbox until its endpoint has accepted it.

    topic_intake     reads a Kafka topic into an intake
    intake           puts the notifications for a batch of events in the outbox
    notices          which events are announced, to whom, and with what id and body
    pricing          the store's policy, or one without prices while that cannot be confirmed
    outbox           the SQLite file in which notifications wait
    dispatcher       the loop that hands due notifications to workers, and stores the results
    endpoint_worker  the threads that deliver to one endpoint, and when they retry
    senders          one attempt, as an HTTP request or a run of a program
    checks           what `doctor` checks, and the test message
    settings         one `[[webhooks]]` table
    metrics          the Prometheus metrics
"""
