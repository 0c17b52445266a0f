ORDERS = {
    "A-17": {"item": "kettle", "status": "shipped", "arrives": "Friday"},
    "B-42": {"item": "toaster", "status": "being packed"},
}
