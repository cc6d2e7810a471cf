from .contracts import freeze_contract as freeze_contract
