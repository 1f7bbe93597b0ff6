---
- name: Write Prometheus's scrape configuration from the inventory, without contacting any host
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - roles/jobledger_central/defaults/main.yml
    - roles/jobledger_node/defaults/main.yml
    - roles/jobledger_openpbs/defaults/main.yml
    - roles/jobledger_schedd/defaults/main.yml
  tasks:
    - name: Write the scrape configuration
      ansible.builtin.template:
        src: scrape.yml.j2
        dest: "{{ jobledger_scrape_file | default(playbook_dir ~ '/jobledger-scrape.yml') }}"
        mode: "0644"
