---
- name: Make the rule for stalled jobs
  ansible.builtin.command: >-
    {{ jobledger_command }} hook stalls {{ jobledger_node_stalls | quote }} --config /etc/jobledger/node/jobledger.toml
  register: jobledger_node_printed
  changed_when: false

- name: Put the rule in HTCondor's configuration
  ansible.builtin.copy:
    content: "{{ jobledger_node_printed.stdout }}\n"
    dest: "{{ jobledger_node_stalls_file }}"
    mode: "0644"
  register: jobledger_node_rule
  when: not ansible_check_mode

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_node_rule is changed  # noqa: no-handler (the order matters)
