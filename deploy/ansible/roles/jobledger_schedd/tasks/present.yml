---
- name: Check that the host's schedds are told apart
  vars:
    jobledger_schedd_all: "{{ jobledger_schedd_instances.values() }}"
    jobledger_schedd_ports: "{{ jobledger_schedd_all | map(attribute='port', default=0) | select }}"
    jobledger_schedd_logs: >-
      {{ jobledger_schedd_all
         | map(attribute='settings.schedd.queue_log', default=jobledger_schedd_shared.queue_log | default('')) }}
    jobledger_schedd_names: >-
      {{ jobledger_schedd_all
         | map(attribute='settings.schedd.name', default=jobledger_schedd_shared.name | default('')) | select }}
  ansible.builtin.assert:
    that:
      - jobledger_schedd_instances | reject('match', '[A-Za-z0-9_-]+$') | length == 0
      - jobledger_schedd_ports | unique | length == jobledger_schedd_all | length
      - jobledger_schedd_logs | unique | length == jobledger_schedd_logs | length
      - jobledger_schedd_names | unique | length == jobledger_schedd_names | length
    fail_msg: >-
      Each of jobledger_schedd_instances needs a key of letters, digits, dashes and underscores, and a port and a
      settings.schedd.queue_log of its own. No two may have one settings.schedd.name, or their jobs could merge.
    quiet: true

- name: Remove the producers that the inventory no longer has
  ansible.builtin.import_tasks: retire.yml
  vars:
    jobledger_schedd_kept: "{{ jobledger_schedd_instances | list }}"

- name: Write HTCondor's settings
  ansible.builtin.template:
    src: htcondor.conf.j2
    dest: "{{ jobledger_schedd_htcondor_file }}"
    mode: "0644"
    # A daemon that cannot parse its configuration exits, even at a reconfig.
    validate: env CONDOR_CONFIG=%s condor_config_val -dump
  register: jobledger_schedd_tuned
  when: jobledger_schedd_tunes_htcondor | bool

- name: Delete HTCondor's settings, if there are none any more
  ansible.builtin.file:
    path: "{{ jobledger_schedd_htcondor_file }}"
    state: absent
  register: jobledger_schedd_untuned
  when: not jobledger_schedd_tunes_htcondor | bool

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_schedd_tuned is changed or jobledger_schedd_untuned is changed

- name: Run a producer for each schedd
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_schedd_identity | combine(jobledger_schedd_details) }}"
  loop: "{{ jobledger_schedd_instances | list }}"
  loop_control:
    loop_var: jobledger_schedd_name
