"""What the driver would publish now. It needs no Kubernetes client."""

from mpsd.admission import why_unsupervised
from mpsd.dra.options import DraOptions
from mpsd.dra.slices import Json, listed_devices, slice_of
from mpsd.errors import HostError
from mpsd.kubelet.health import Health
from mpsd.kubelet.offers import chosen, without
from mpsd.root.holds import DRA
from mpsd.root.served import taken_by_others
from mpsd.root.status_file import read_status
from mpsd.spec import has_own_daemon


def current_slices(options: DraOptions) -> list[Json]:
    """Raises HostError if no supervisor speaks for the node."""
    status, taken = read_status(options.layout), taken_by_others(options.layout, DRA)
    if reason := why_unsupervised(status):
        raise HostError(reason)
    offers = chosen(status.offers, options.resources, has_own_daemon)
    health = Health()  # it has seen no device healthy before, so it gives none a grace
    health.observe(status._replace(offers=without(offers, taken)), now=0)
    return [slice_of(options.node_name, each) for each in listed_devices(health)]
