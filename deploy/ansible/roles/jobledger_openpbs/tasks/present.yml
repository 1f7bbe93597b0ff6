---
- name: Install setfacl
  ansible.builtin.package:
    name: acl

- name: Make the producer's account, which the lists below name
  ansible.builtin.user:
    name: jobledger
    system: true
    create_home: false
    shell: /usr/sbin/nologin

- name: Let the producer read the accounting log, and nothing else of the server's
  ansible.builtin.shell: |
    set -e
    private={{ jobledger_openpbs_home | quote }}/server_priv
    accounting={{ jobledger_openpbs_section.accounting | quote }}
    case $(getfacl -p "$accounting")$(getfacl -p "$private") in
      *default:user:jobledger:r-x*user:jobledger:--x*) exit
    esac
    setfacl -R -m u:jobledger:rX -m d:u:jobledger:rX "$accounting"
    setfacl -m u:jobledger:x "$private"
    echo granted
  register: jobledger_openpbs_granted
  changed_when: jobledger_openpbs_granted.stdout != ''

- name: Make the hook's spool
  ansible.builtin.file:
    path: "{{ jobledger_openpbs_section.spool }}"
    state: directory
    owner: root
    group: jobledger
    mode: "2770"

- name: Run the producer
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_openpbs_identity | combine(jobledger_openpbs_details) }}"

- name: Find the hook
  ansible.builtin.import_tasks: find_hook.yml

- name: Create the hook
  ansible.builtin.command:
    argv: ["{{ jobledger_openpbs_qmgr }}", -c, create hook jobledger]
  changed_when: true
  when: jobledger_openpbs_listed.rc != 0

- name: Import the hook, if the server has another
  ansible.builtin.shell: |
    set -e
    qmgr={{ jobledger_openpbs_qmgr | quote }}
    hook={{ jobledger_openpbs_hook_folder }}/jobledger_jobobit.py
    {{ jobledger_command }} hook openpbs "${hook%/*}" --config /etc/jobledger/openpbs/jobledger.toml >/dev/null
    if [ "$("$qmgr" -c 'export hook jobledger application/x-python default')" != "$(cat "$hook")" ]; then
      "$qmgr" -c "import hook jobledger application/x-python default $hook"
      echo "The hook is new"
    fi
  register: jobledger_openpbs_imported
  changed_when: "'The hook is new' in jobledger_openpbs_imported.stdout"

- name: Have the server call the hook when a job ends
  ansible.builtin.command:
    argv: ["{{ jobledger_openpbs_qmgr }}", -c, "set hook jobledger {{ item }}"]
  loop: [alarm = 5, event = jobobit]
  changed_when: true
  when: item not in jobledger_openpbs_listed.stdout_lines | map('trim')
