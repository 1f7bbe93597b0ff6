"""Wraps HTCondor's Python bindings, which no other module imports.

They are large and exist only for Linux, so each function imports them when it is called.
"""

import os
import resource
import warnings
from collections.abc import Iterator, Mapping

_USUAL_CONFIGURATIONS = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")


def evaluate(ad_text: str, name: str) -> str | float | bool | None:
    """Evaluates one attribute of an ad in the old `Name = value` syntax. None unless it gives a scalar.

    Only for the site's own configuration: some expressions crash the process.
    """
    try:
        import classad2
    except ImportError:
        return None
    try:
        value = classad2.parseOne(ad_text, classad2.ParserType.Old).eval(name)
    except (classad2.ClassAdException, ValueError, KeyError, RuntimeError, OverflowError):
        return None
    # Not isinstance: `undefined` and `error` come back as members of an integer enum.
    return value if type(value) in (str, int, float, bool) else None


def schedd_setting(name: str) -> str | None:
    return daemon_setting("SCHEDD", name)


def daemon_setting(daemon: str, name: str) -> str | None:
    """A daemon's setting in this host's HTCondor configuration. None if it is not set, or there is none."""
    configuration = _configuration() or {}
    value = configuration.get(f"{daemon}.{name}") or configuration.get(name)
    return str(value) if value else None


def schedd_setting_in_force(name: str) -> tuple[str, str]:
    """The spelling that decides for the schedd, and its value, which may be 0 or empty."""
    configuration = _configuration() or {}
    spelling = f"SCHEDD.{name}" if configuration.get(f"SCHEDD.{name}") is not None else name
    value = configuration.get(spelling)
    return spelling, "" if value is None else str(value)


def setting_names() -> list[str] | None:
    """The names of all settings, or None if this host has no HTCondor configuration."""
    configuration = _configuration()
    return None if configuration is None else list(configuration)


def _configuration() -> Mapping[str, object] | None:
    # Given a file that is not there, the bindings end the process.
    if not _has_configuration():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            import htcondor2
    except ImportError:
        return None
    configuration: Mapping[str, object] = htcondor2.param
    return configuration


def query_schedd(address: str, version: str, constraint: str, names: list[str]) -> Iterator[str]:
    """The schedd's jobs in the old syntax: those attributes, or all if none is named. It blocks, and may raise."""
    _prepare_query_process()
    import classad2
    import htcondor2

    schedd = htcondor2.Schedd(classad2.ClassAd({"MyAddress": address, "CondorVersion": version}))
    for ad in schedd.query(constraint, names):
        yield ad.printOld()


def query_startd(address: str, constraint: str, names: list[str]) -> list[dict[str, str | float]]:
    """The startd's slots, with those of the named attributes that are text or numbers. It blocks, and may raise."""
    _prepare_query_process()
    import htcondor2

    # A startd answers for itself as a collector would.
    ads = htcondor2.Collector(address).query(htcondor2.AdType.Startd, constraint, names)
    return [{name: value for name in names if (value := _scalar_in(ad, name)) is not None} for ad in ads]


def query_collector(address: str, constraint: str, names: list[str]) -> Iterator[dict[str, object]]:
    """The collector's ads of any type, in one query. It blocks, and may raise.

    Each has those of the named attributes that are defined. An expression is not evaluated, and comes as its text.
    """
    _prepare_query_process()
    import classad2
    import htcondor2

    for ad in htcondor2.Collector(address).query(htcondor2.AdType.Any, constraint, names):
        values = ((name, _value_in(ad, name)) for name in names)
        yield {
            name: str(value) if type(value) is classad2.ExprTree else value
            for name, value in values
            if value is not None and not isinstance(value, classad2.Value)
        }


def startd_setting(address: str, name: str) -> str:
    """A setting of the running startd at that address. It blocks, and may raise."""
    _prepare_query_process()
    import classad2
    import htcondor2

    location = classad2.ClassAd({"MyAddress": address, "MyType": "Machine", "CondorVersion": htcondor2.version()})
    return str(htcondor2.RemoteParam(location)[name])


def _prepare_query_process() -> None:
    """A query parses what owners wrote, so it runs in a child process, whose crash must leave no ads on the disk."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not _has_configuration():
        os.environ["CONDOR_CONFIG"] = "ONLY_ENV"


def _value_in(ad: Mapping[str, object], name: str) -> object:
    try:
        return ad.get(name)
    except (ValueError, SystemError):
        # It is not UTF-8.
        return None


def _scalar_in(ad: Mapping[str, object], name: str) -> str | float | None:
    value = _value_in(ad, name)
    # `undefined` and `error` come back as members of an integer enum.
    return value if isinstance(value, str | int | float) and type(value) in (str, int, float) else None


def _has_configuration() -> bool:
    configured = os.environ.get("CONDOR_CONFIG")
    # Path.expanduser would raise where there is no account named condor.
    paths = map(os.path.expanduser, [configured] if configured else _USUAL_CONFIGURATIONS)
    return configured == "ONLY_ENV" or any(os.access(path, os.R_OK) for path in paths)
