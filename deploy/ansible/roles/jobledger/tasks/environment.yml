---
- name: Install Python
  ansible.builtin.package:
    name: "{{ jobledger_packages }}"
  when: jobledger_packages | length > 0

- name: Make room for the wheels
  ansible.builtin.file:
    path: "{{ jobledger_release_folder }}.wheels"
    state: directory
    mode: "0755"

- name: Name an archive of the wheels, which travels faster than each alone
  ansible.builtin.tempfile:
    suffix: .tar
  delegate_to: localhost
  become: false
  register: jobledger_archive

- name: Send the wheels
  block:
    - name: Pack the wheels
      ansible.builtin.command:  # noqa: command-instead-of-module (no built-in module packs)
        argv: "{{ ['tar', '-chf', jobledger_archive.path, '-C', jobledger_wheels, '--'] + jobledger_wheel_files }}"
      delegate_to: localhost
      become: false
      changed_when: true

    - name: Unpack the wheels
      ansible.builtin.unarchive:
        src: "{{ jobledger_archive.path }}"
        dest: "{{ jobledger_release_folder }}.wheels"
        extra_opts: [--no-same-owner, --no-same-permissions]
  always:
    - name: Delete the archive
      ansible.builtin.file:
        path: "{{ jobledger_archive.path }}"
        state: absent
      delegate_to: localhost
      become: false

# jobledger is named by its file: a package of that name in an index is not ours.
- name: Install the wheels
  ansible.builtin.shell:
    chdir: "{{ jobledger_release_folder }}.wheels"
    cmd: |
      set -e
      umask 022
      release={{ jobledger_release_folder | quote }}
      touch constraints.txt
      {{ jobledger_python | quote }} -m venv --clear "$release"
      "$release/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --constraint constraints.txt \
        {{ '--no-index' if jobledger_offline | bool else '' }} --find-links . ./{{ jobledger_own_wheels[0] | quote }}
      "$release/bin/jobledger" --version
      touch "$release/.complete"
      rm -r "$release.wheels"
    creates: "{{ jobledger_release_folder }}/.complete"
