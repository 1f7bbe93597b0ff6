---
# While HTCondor names a hook that is missing, no job starts. So the configuration goes first, and the hook last.
- name: Take the hook out of HTCondor's configuration
  ansible.builtin.file:
    path: "{{ jobledger_node_htcondor_file }}"
    state: absent
  register: jobledger_node_unnamed

- name: Tell HTCondor
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: reconfig
  when: jobledger_node_unnamed is changed  # noqa: no-handler (the order matters)

- name: Delete the hook, unless HTCondor may still call it
  ansible.builtin.script:
    cmd: delete-hook {{ jobledger_node_hook_folder | quote }} {{ jobledger_node_retired | quote }}
    executable: /bin/sh
  environment:
    CONDOR_CONFIG: "{{ jobledger_condor_config }}"
  register: jobledger_node_deleted
  changed_when: "'is deleted' in jobledger_node_deleted.stdout"

- name: Say why the hook stays
  ansible.builtin.debug:
    msg: "{{ jobledger_node_deleted.stdout | trim }}"
  when: "'stays' in jobledger_node_deleted.stdout | default('')"
