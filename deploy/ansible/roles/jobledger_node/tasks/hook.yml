---
# After the agent, which understands older hooks. The command replaces a hook in one step, and only by one that runs.
- name: Write the hook
  ansible.builtin.shell: |
    set -e
    hooks() { ls -Ai {{ jobledger_node_hook_folder | quote }} 2>/dev/null || true; }
    before=$(hooks)
    view=$(mktemp)
    trap 'rm "$view"' EXIT
    printf %s {{ lookup('ansible.builtin.template', 'without_hook.conf.j2') | quote }} >"$view"
    CONDOR_CONFIG=$view {{ jobledger_command }} hook htcondor {{ jobledger_node_hook_folder | quote }} \
      {{ '--force' if jobledger_node_hook_force | bool else '' }} \
      --python {{ jobledger_node_hook_python | quote }} --config /etc/jobledger/node/jobledger.toml
    rm -f {{ jobledger_node_retired | quote }}
    [ "$before" = "$(hooks)" ] || echo "The hook is new" >&2
  register: jobledger_node_written
  changed_when: "'The hook is new' in jobledger_node_written.stderr"

- name: Name the hook in HTCondor's configuration
  ansible.builtin.copy:
    content: "{{ jobledger_node_written.stdout }}\n"
    dest: "{{ jobledger_node_htcondor_file }}"
    mode: "0644"
  register: jobledger_node_named
  when: not ansible_check_mode

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_node_named is changed  # noqa: no-handler (the order matters)
