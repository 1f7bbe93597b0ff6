from jobledger_consumers.notify.checks import send_test_message

send_test = send_test_message
