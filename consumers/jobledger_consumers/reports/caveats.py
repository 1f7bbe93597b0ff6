from jobledger_consumers.amounts import local_time

in_zone = local_time
