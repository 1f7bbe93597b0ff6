---
- name: Check the wheel folder
  ansible.builtin.assert:
    that: jobledger_own_wheels | length == 1
    fail_msg: >-
      {{ jobledger_wheels | realpath }} must hold one wheel of jobledger, and holds {{ jobledger_own_wheels | length }}.
      Run deploy/build-wheels, or set jobledger_wheels.
    quiet: true

- name: Find the kind of host
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, pkg_mgr]
  when: ansible_facts.os_family is not defined

- name: Take the wheel's checksum, as two builds can have one version
  ansible.builtin.stat:
    path: "{{ jobledger_wheels }}/{{ jobledger_own_wheels[0] }}"
    get_mime: false
    get_attributes: false
  delegate_to: localhost
  become: false
  register: jobledger_wheel

# After a move to the next Debian, the environment of the old Python no longer runs.
- name: Name the release
  ansible.builtin.set_fact:
    jobledger_release: >-
      {{ jobledger_own_wheels[0].split('-')[1] }}-{{
         ([jobledger_wheel.stat.checksum, jobledger_python, ansible_facts.distribution_major_version]
          + jobledger_wheel_files) | join(' ') | hash('sha256') | truncate(12, true, '', 0) }}

- name: Look for the release
  ansible.builtin.stat:
    path: "{{ jobledger_release_folder }}/.complete"
    get_mime: false
    get_attributes: false
  register: jobledger_installed

- name: Build the release's environment, beside the one that runs
  ansible.builtin.include_tasks: environment.yml
  when: not jobledger_installed.stat.exists and not ansible_check_mode

- name: Make it the release that services start from
  ansible.builtin.file:
    path: /opt/jobledger/current
    src: "{{ jobledger_release_folder }}"
    state: link
    follow: false
    force: "{{ ansible_check_mode }}"
