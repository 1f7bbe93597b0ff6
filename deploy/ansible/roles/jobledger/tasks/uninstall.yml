---
- name: Delete the program, once no service is left on the host
  ansible.builtin.shell: |
    set -e
    ls /etc/jobledger/*/jobledger.toml >/dev/null 2>&1 && exit
    for path in /opt/jobledger/current /opt/jobledger/releases /etc/systemd/system/jobledger-.service.d; do
      if [ -e "$path" ] || [ -L "$path" ]; then
        rm -r "$path"
        echo "$path"
      fi
    done
    rmdir /opt/jobledger /etc/jobledger /var/lib/jobledger 2>/dev/null || true
  register: jobledger_deleted
  changed_when: jobledger_deleted.stdout != ''
