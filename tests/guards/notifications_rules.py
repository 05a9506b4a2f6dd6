REST = {}
PAGES = {}


def set_scene(cluster):
    return {}
