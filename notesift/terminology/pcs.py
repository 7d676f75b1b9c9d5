"""Groups of ICD-10-PCS procedures by their first three characters: section, body system and root operation."""

GROUP_PREFIX = "pcs:"
_SECTIONS = {
    "1": "Obstetrics",
    "2": "Placement",
    "3": "Administration",
    "4": "Measurement and monitoring",
    "5": "Extracorporeal or systemic assistance and performance",
    "6": "Extracorporeal or systemic therapies",
    "7": "Osteopathic",
    "8": "Other procedures",
    "9": "Chiropractic",
    "B": "Imaging",
    "C": "Nuclear medicine",
    "D": "Radiation therapy",
    "F": "Physical rehabilitation and diagnostic audiology",
    "G": "Mental health",
    "H": "Substance abuse treatment",
    "X": "New technology",
}
# The next two tables apply to section 0, Medical and Surgical.
_BODY_SYSTEMS = {
    "0": "central nervous system and cranial nerves",
    "1": "peripheral nervous system",
    "2": "heart and great vessels",
    "3": "upper arteries",
    "4": "lower arteries",
    "5": "upper veins",
    "6": "lower veins",
    "7": "lymphatic and hemic systems",
    "8": "eye",
    "9": "ear, nose, sinus",
    "B": "respiratory system",
    "C": "mouth and throat",
    "D": "gastrointestinal system",
    "F": "hepatobiliary system and pancreas",
    "G": "endocrine system",
    "H": "skin and breast",
    "J": "subcutaneous tissue and fascia",
    "K": "muscles",
    "L": "tendons",
    "M": "bursae and ligaments",
    "N": "head and facial bones",
    "P": "upper bones",
    "Q": "lower bones",
    "R": "upper joints",
    "S": "lower joints",
    "T": "urinary system",
    "U": "female reproductive system",
    "V": "male reproductive system",
    "W": "general anatomical regions",
    "X": "upper extremities",
    "Y": "lower extremities",
}
_ROOT_OPERATIONS = {
    "0": "Alteration",
    "1": "Bypass",
    "2": "Change",
    "3": "Control",
    "4": "Creation",
    "5": "Destruction",
    "6": "Detachment",
    "7": "Dilation",
    "8": "Division",
    "9": "Drainage",
    "B": "Excision",
    "C": "Extirpation",
    "D": "Extraction",
    "F": "Fragmentation",
    "G": "Fusion",
    "H": "Insertion",
    "J": "Inspection",
    "K": "Map",
    "L": "Occlusion",
    "M": "Reattachment",
    "N": "Release",
    "P": "Removal",
    "Q": "Repair",
    "R": "Replacement",
    "S": "Reposition",
    "T": "Resection",
    "U": "Supplement",
    "V": "Restriction",
    "W": "Revision",
    "X": "Transfer",
    "Y": "Transplantation",
}


def get_group(code: str) -> str:
    """Example: 02703ZZ gives `pcs:027`. The prefix separates it from the CCS categories, which are numbers."""
    return GROUP_PREFIX + code[:3]


def get_group_title(group: str) -> str:
    section, body_system, operation = tuple(group.removeprefix(GROUP_PREFIX))
    if section == "0" and body_system in _BODY_SYSTEMS and operation in _ROOT_OPERATIONS:
        return f"{_ROOT_OPERATIONS[operation]}, {_BODY_SYSTEMS[body_system]}"
    return _SECTIONS.get(section, "")
