---
- name: Have HTCondor read its configuration, if it runs
  ansible.builtin.command: condor_reconfig
  environment:
    CONDOR_CONFIG: "{{ jobledger_condor_config }}"
  register: jobledger_reconfig
  changed_when: jobledger_reconfig.rc == 0
  failed_when: jobledger_reconfig.rc != 0 and jobledger_reconfig.stderr is not search("Can't (find address|connect)")
