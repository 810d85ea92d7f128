# Script: writes every file under TEMPLATES into OUTPUT as a table of string literals.
file(GLOB_RECURSE names RELATIVE ${TEMPLATES} ${TEMPLATES}/*.hip)
list(SORT names)
set(table "")
foreach(name ${names})
  file(READ ${TEMPLATES}/${name} text)
  string(APPEND table "{\"${name}\", R\"fp4jit(${text})fp4jit\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${table}")
