dlrun_add_python(dlrun_hooks_python share/dlrun/hooks *.py)
