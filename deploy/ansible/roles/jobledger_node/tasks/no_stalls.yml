---
- name: Take the rule for stalled jobs out of HTCondor's configuration
  ansible.builtin.file:
    path: "{{ jobledger_node_stalls_file }}"
    state: absent
  register: jobledger_node_rule

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_node_rule is changed  # noqa: no-handler (the order matters)
