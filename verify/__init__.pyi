from .checks import Check as Check
from .diff import diff as diff
from .trust import Trust as Trust
from .verified import Verified as Verified
from .verifier import Report as Report
from .verifier import open_receipt as open_receipt
from .verifier import verify as verify
