# The agent puts share/dlrun/python on the workers' PYTHONPATH, so they can import dlrun with nothing installed.
dlrun_add_python(dlrun_python share/dlrun/python dlrun/*.py dlrun/py.typed)
