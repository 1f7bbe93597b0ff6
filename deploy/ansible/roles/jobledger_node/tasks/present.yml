---
- name: Check that worker nodes get no other service's credentials
  vars:
    jobledger_node_shared: "{{ jobledger_settings.kafka.properties | default({}) | jobledger_toml }}"
  ansible.builtin.assert:
    that:
      - jobledger_node_shared is not search('username|password|secret|keytab|ssl[.]key')
      - jobledger_settings.kafka | default({}) | select('match', 'schema_registry_(username|password)') | length == 0
    fail_msg: >-
      jobledger_settings has credentials for Kafka or its schema registry, which every worker node would get. Move them
      to the settings of each service, such as jobledger_schedd_settings, and give jobledger_node_settings some that can
      only write samples.
    quiet: true

- name: Run the agent
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_node_identity | combine(jobledger_node_details) }}"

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
      --python {{ jobledger_node_hook_python | quote }} --config /etc/jobledger/node/jobledger.toml
    rm -f {{ jobledger_node_retired | quote }}
    [ "$before" = "$(hooks)" ] || echo "The hook is new" >&2
  register: jobledger_node_hook
  changed_when: "'The hook is new' in jobledger_node_hook.stderr"

- name: Name the hook in HTCondor's configuration
  ansible.builtin.copy:
    content: "{{ jobledger_node_hook.stdout }}\n"
    dest: "{{ jobledger_node_htcondor_file }}"
    mode: "0644"
  register: jobledger_node_named
  when: not ansible_check_mode

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_node_named is changed  # noqa: no-handler (the order matters)
