---
- name: Find the hook
  ansible.builtin.import_tasks: find_hook.yml

- name: Delete the hook
  ansible.builtin.command:
    argv: ["{{ jobledger_openpbs_qmgr }}", -c, delete hook jobledger]
  changed_when: true
  when: jobledger_openpbs_listed.rc == 0

- name: Close the accounting log to the producer's account
  ansible.builtin.shell: |
    set -e
    private={{ jobledger_openpbs_home | quote }}/server_priv
    case $(getfacl -p "$private" 2>/dev/null) in *user:jobledger:*)
      setfacl -R -x u:jobledger -x d:u:jobledger {{ jobledger_openpbs_section.accounting | quote }}
      setfacl -x u:jobledger "$private"
      echo closed
    esac
  register: jobledger_openpbs_closed
  changed_when: jobledger_openpbs_closed.stdout != ''

- name: Remove the producer
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_openpbs_identity }}"

- name: Delete the hook's spool
  ansible.builtin.file:
    path: "{{ jobledger_openpbs_section.spool }}"
    state: absent
  when: jobledger_purge | bool

- name: Remove the program
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: uninstall
