"""The saved objects depend on a few settings, which this module holds together."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Deployment(NamedTuple):
    """The index prefix, the extra fields and the Kibana space of one installation of jobledger."""

    prefix: str
    # The attributes under `ad_typed`, with their types.
    attribute_types: Mapping[str, str]
    labels: Sequence[str] = ()
    script_series: Sequence[str] = ()
    space: str | None = None

    def id_of(self, title: str) -> str:
        """Returns a saved object's id. The part from the title has no dash, so no two prefixes share an id.

        Nor do two spaces: Kibana would give the second copy new ids, and the links between dashboards would break.
        """
        space = "" if self.space in (None, "default") else f"{self.space}~"
        return f"{space}{self.prefix}-{re.sub('[^a-z0-9]+', '_', title.lower())}"

    def title_of(self, title: str) -> str:
        return f"{self.prefix}: {title}"
