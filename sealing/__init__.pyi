from .auditing import Audit as Audit
from .auditing import audit as audit
from .commitment import commit as commit
from .contracts import freeze_contract as freeze_contract
from .draw import Draw as Draw
from .item_vault import export_items as export_items
from .revealing import reveal as reveal
from .sealed_set import open_sealed_set as open_sealed_set
