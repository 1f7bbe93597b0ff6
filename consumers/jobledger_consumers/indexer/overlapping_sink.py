from jobledger_consumers.indexer.store_sink import StoreSink

OverlappingSink = StoreSink
