@echo off
rem Installs permway's libraries beside this file if pyproject.toml has changed, then opens the app.
setlocal
rem Unlike cd, pushd accepts a network share.
pushd "%~dp0"
if not exist pyproject.toml (
    echo pyproject.toml is not beside this file. Extract the whole download, then double-click this file there.
    goto failed
)
.venv\Scripts\python -c "import filecmp; exit(not filecmp.cmp('pyproject.toml', '.venv/installed.toml'))" 2>nul
if %errorlevel% equ 0 goto run

echo Installing permway. This takes a few minutes, once.
rem An environment of the right Python is kept, with any extras in it.
.venv\Scripts\python -c "import sys; exit(not sys.version.startswith(open('.python-version').read().strip()))" 2>nul
if %errorlevel% equ 0 goto install
python -m venv .uv
if %errorlevel% neq 0 py -m venv .uv
if %errorlevel% equ 0 .uv\Scripts\python -m pip install uv
if %errorlevel% equ 0 .uv\Scripts\uv venv --clear --seed

:install
if %errorlevel% equ 0 .venv\Scripts\python -m pip install .
if %errorlevel% neq 0 (
    echo The installation failed: see the message above. It needs Python, from python.org, and the internet.
    goto failed
)
copy /y pyproject.toml .venv\installed.toml >nul

:run
rem The sources beside this file, so that a newer download over this one takes effect.
set "PYTHONPATH=%CD%\src"
if not exist "%USERPROFILE%\permway" mkdir "%USERPROFILE%\permway"
.venv\Scripts\python -m permway app "%USERPROFILE%\permway" %*
if %errorlevel% equ 0 exit /b 0

:failed
pause
exit /b 1
