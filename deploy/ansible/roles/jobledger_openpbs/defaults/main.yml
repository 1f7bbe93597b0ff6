---
jobledger_openpbs_settings: {}
jobledger_openpbs_secrets: {}
jobledger_openpbs_systemd: {}
jobledger_openpbs_port: 9716
# PBS_HOME, and the server's qmgr.
jobledger_openpbs_home: /var/spool/pbs
jobledger_openpbs_qmgr: /opt/pbs/bin/qmgr
