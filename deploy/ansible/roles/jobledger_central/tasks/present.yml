---
- name: Check the names of the services
  ansible.builtin.assert:
    that: >-
      (jobledger_central_settings | list + jobledger_central_secrets | list + jobledger_central_systemd | list)
      is subset(jobledger_central_services | list)
    fail_msg: >-
      The keys of jobledger_central_settings, _secrets and _systemd are
      {{ jobledger_central_services | list | join(', ') }}.
    quiet: true

- name: Check that the proxy can reach the site
  ansible.builtin.assert:
    that: not jobledger_central_web or 'socket_group' in jobledger_central_web
    fail_msg: jobledger_central_web needs socket_group, the Unix group of your login proxy, such as www-data.
    quiet: true

- name: Check that APEL's summaries will name the site
  ansible.builtin.assert:
    that: not jobledger_central_apel or 'site' in jobledger_central_apel
    fail_msg: jobledger_central_apel needs site, the site's name in GOCDB.
    quiet: true

- name: Share the queue folder with ssmsend
  ansible.builtin.file:
    path: /var/spool/apel/outgoing
    state: directory
    group: "{{ jobledger_central_apel_group }}"
    mode: g+rwxs
  when: "'apel' in jobledger_central_wanted"

- name: Remove the services that this host no longer runs
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: remove_service
  vars:
    jobledger_service: "{{ jobledger_central_identity }}"
  loop: "{{ jobledger_central_services | list | difference(jobledger_central_wanted) }}"
  loop_control:
    loop_var: jobledger_central_name

- name: Run setup if anything is new to it, and then the services
  ansible.builtin.include_role:
    name: jobledger
    tasks_from: service
  vars:
    jobledger_service: "{{ jobledger_central_identity | combine(jobledger_central_details) }}"
  loop: "{{ jobledger_central_wanted }}"
  loop_control:
    loop_var: jobledger_central_name
