"""HTCondor's own condor_adstash."""

import json
import subprocess

from tests.servers import machine

_PACKAGES = ("htcondor-utils=25.7.2", "python-htcondor=25.7.2", "python=3.11", "opensearch-py=2")


def install():
    return machine.from_conda_forge("adstash-25.7.2", *_PACKAGES)


def create_index(server, index):
    """With adstash's own mapping. Elastic's minimal build lacks a tokenizer that its settings name and do not use."""
    home = install()
    script = "import json, adstash.interfaces.elasticsearch as e\n"
    script += "print(json.dumps(e.ElasticsearchInterface.make_mappings(None)))"
    environment = {"CONDOR_CONFIG": "ONLY_ENV", "PYTHONPATH": home / "libexec/condor"}
    done = subprocess.run([home / "bin/python", "-c", script], env=environment, check=True, capture_output=True)
    server.ask("PUT", f"/{index}", {"mappings": json.loads(done.stdout)})


def push(history, server, index, folder):
    """Writes the ads of a file to an index, and its own logs to the folder. Elasticsearch 8 takes this client too."""
    home = install()
    # With no HTCondor configuration, it knows of no pool to ask.
    environment = {"LANG": "C.UTF-8", "CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_LIBEXEC": home / "libexec/condor"}
    environment |= {"_CONDOR_LOG": folder, "_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}
    environment |= {"_CONDOR_NETWORK_HOSTNAME": "localhost"}
    command = [home / "bin/python", home / "bin/condor_adstash", "--standalone", "--ad_file", history]
    command += ["--interface", "opensearch", "--se_host", server.url.removeprefix("http://"), "--se_index_name", index]
    subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
